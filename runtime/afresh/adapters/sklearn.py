"""scikit-learn's set_config, which decides among other things whether transformers give frames."""

from typing import Any

import sklearn

from afresh.adapters import Adapter


class ScikitLearn(Adapter):
    module = "sklearn"

    def save_settings(self) -> Any:
        return sklearn.get_config()

    def restore_settings(self, settings: Any) -> None:
        sklearn.set_config(**settings)


ADAPTER = ScikitLearn()
