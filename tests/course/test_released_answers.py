"""An answer that was right in a release is still right, at the same path, unless it is unsafe."""

import pytest
from release import RELEASES, released_course

from stridewise.course.catalogue import load_course
from stridewise.grading.attempt import grade

# Released answers that proved unsafe: (exercise, answer) and the check that must now reject it.
# CHANGELOG.md tells the learner what to change. A reference is named as its function or class.
UNSAFE = {
    ("update_ema", "update_ema"): "test_a_mask_stays_a_mask",
    ("checkpoint_each", "bind_the_input"): "test_the_input_is_an_argument_of_checkpoint",
    ("sample_gradients", "SampleGradients"): "test_a_dropped_layer_is_freed",
    ("layer_outputs", "layer_outputs"): "test_a_second_call_waits_for_the_first",
    ("layer_outputs", "queue_every_copy_first"): "test_a_second_call_waits_for_the_first",
    ("backward_and_count", "from_the_log_probabilities"): "test_close_logits_are_counted",
    ("resume_training", "map_the_file"): "test_the_optimizer_does_not_use_the_file",
    ("roll_back", "load_an_empty_state_first"): "test_the_optimizer_does_not_use_the_file",
    ("load_model", "load_model"): "test_tied_weights_stay_tied",
    ("load_model", "allocate_and_then_copy"): "test_tied_weights_stay_tied",
    ("class_means", "class_means"): "test_a_long_sum_stays_accurate",
    ("packed_strings", "PackedStrings"): "test_an_index_never_gives_the_wrong_string",
}


@pytest.fixture(scope="module")
def releases(tmp_path_factory):
    return [released_course(tmp_path_factory.mktemp("release"), commit) for commit in RELEASES]


def right_answers(exercise):
    answers = [exercise.solution.reference, *exercise.solution.others]
    return [answer for answer in answers if answer.caught_by is None]


def code_of(answer):
    return answer.source.partition('"""\n\n')[2]


def released_answers(releases, exercise_id):
    """An answer that is the same in several releases is listed once."""
    exercises = [old.exercises[exercise_id] for old in releases if exercise_id in old.exercises]
    return {code_of(answer): answer for old in exercises for answer in right_answers(old)}.values()


def test_every_exercise_keeps_its_path(releases, course):
    for released in releases:
        for name, exercise in released.exercises.items():
            assert course.exercises[name].relative_path == exercise.relative_path


@pytest.mark.parametrize("lesson", load_course().lessons, ids=lambda lesson: lesson.id)
@pytest.mark.slow_after(6)
def test_the_right_answers_still_pass(releases, lesson):
    for exercise in lesson.exercises:
        proved = set(map(code_of, right_answers(exercise)))  # test_proofs.py grades these
        for answer in released_answers(releases, exercise.id):
            if code_of(answer) not in proved and (exercise.id, answer.name) not in UNSAFE:
                verdict = grade(exercise, answer.source.encode())
                assert verdict.solved, f"{answer.name}: {verdict.diagnosis(exercise)}"


@pytest.mark.parametrize(("exercise_id", "name"), UNSAFE)
def test_an_unsafe_answer_now_fails(releases, course, exercise_id, name):
    answers = [answer for answer in released_answers(releases, exercise_id) if answer.name == name]
    assert answers, f"No release has a right answer {name}"
    for answer in answers:
        verdict = grade(course.exercises[exercise_id], answer.source.encode())
        assert not verdict.solved and verdict.check == UNSAFE[exercise_id, name]
