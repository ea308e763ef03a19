#include "runtime/memory/births.h"
#include "tests/c/suite.h"

static const uintptr_t leaf_end = (uintptr_t)5 << 30;

TEST(births_agree_with_a_plain_list)
{
    enum { SLOTS = 4096 };
    const uintptr_t start = leaf_end - (uintptr_t)SLOTS / 2 * BIRTH_ALIGNMENT;
    for (int period = 0; period < 3; period++) {
        enum age ages[SLOTS] = {AGE_HOST};
        for (int i = 0; i < SLOTS; i++) {
            size_t slot = random_below(SLOTS);
            ages[slot] = (enum age)(AGE_RECORDED + random_below(AGE_NEW));
            births_note(start + slot * BIRTH_ALIGNMENT + random_below(BIRTH_ALIGNMENT), ages[slot]);
        }
        for (size_t slot = 0; slot < SLOTS; slot++)
            CHECK(births_age(start + slot * BIRTH_ALIGNMENT) == ages[slot]);
        births_forget();
    }
}

TEST(addresses_a_leaf_apart_are_told_apart)
{
    births_note(leaf_end, AGE_NEW);
    CHECK(births_age(2 * leaf_end) == AGE_HOST);
    births_forget();
}

TEST(a_birth_that_cannot_be_noted_leaves_nothing_proved)
{
    births_note((uintptr_t)1 << 56, AGE_NEW);
    CHECK(births_age(leaf_end) == AGE_NEW);
    births_forget();
    CHECK(births_age(leaf_end) == AGE_HOST);
}

TEST(an_inner_period_starts_empty_and_then_counts_in_the_outer)
{
    const uintptr_t both = leaf_end, outer = both + BIRTH_ALIGNMENT, inner = 2 * leaf_end;
    births_note(both, AGE_NEW);
    births_note(outer, AGE_IMPORT);
    births_begin_inner();
    CHECK(births_age(both) == AGE_HOST && births_age(outer) == AGE_HOST);
    births_note(both, AGE_RECORDED);
    births_note(inner, AGE_NEW);
    births_end_inner();
    CHECK(births_age(both) == AGE_RECORDED && births_age(outer) == AGE_IMPORT);
    CHECK(births_age(inner) == AGE_NEW && births_age(outer + BIRTH_ALIGNMENT) == AGE_HOST);
    births_forget();
    CHECK(births_age(both) == AGE_HOST && births_age(inner) == AGE_HOST);
}

TEST(an_inner_period_can_go_on_alone)
{
    births_note(leaf_end, AGE_NEW);
    births_begin_inner();
    births_note(2 * leaf_end, AGE_NEW);
    births_forget_outer();
    births_begin_inner();
    births_end_inner();
    CHECK(births_age(leaf_end) == AGE_HOST && births_age(2 * leaf_end) == AGE_NEW);
    births_forget();
}
