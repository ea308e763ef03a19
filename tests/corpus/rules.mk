# The differential corpus. For a part of it: make corpus CORPUS='--quick plotting loguru'

CORPUS ?= --jobs $(TEST_JOBS)
CORPUS_VENV := build/corpus-venv
SITE_PACKAGES := -c 'import sysconfig; print(sysconfig.get_path("purelib"))'

# It lies over $(VENV), so that the frameworks are installed once and the other tests do not meet
# these libraries. The constraints keep pip from covering a package there with another version.
$(CORPUS_VENV)/has-corpus: tests/corpus/requirements.txt $(VENV)/has-test
	mkdir -p $(@D) && cd $(@D) && "$(abspath $(VENV))/bin/python" -m venv --without-pip .
	$(VENV)/bin/python $(SITE_PACKAGES) >"$$($(@D)/bin/python $(SITE_PACKAGES))/base.pth"
	$(VENV)/bin/python -m pip list --format freeze --exclude-editable >$(@D)/constraints.txt
	$(@D)/bin/python -m pip install --quiet -c $(@D)/constraints.txt -r $<
	@touch $@

.PHONY: corpus corpus-venv
test corpus corpus-venv: $(CORPUS_VENV)/has-corpus
corpus:
	@$(MAKE) --no-print-directory all
	PYTHONPATH=tests/support $(RUN) python tests/corpus/run.py $(CORPUS)
