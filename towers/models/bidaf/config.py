"""BiDAF's flags. The defaults are the published network; bidaf_squad.flags adds its training."""

from dataclasses import dataclass
from pathlib import Path

from towers.config.options import (
    Options,
    architecture,
    data,
    launch_only,
    operation,
    training,
)
from towers.errors import InputError

AUTO = "auto"


@dataclass(frozen=True, kw_only=True)
class BidafConfig(Options):
    """The vocabulary, the network, and how passages are read."""

    word_vectors: str = data(
        "",
        "Fixed word vectors: GloVe text, plain or gzipped. auto takes the file named glove* "
        "beside the data, if there is one. Without any, all word vectors are trained.",
        departs=True,
    )
    spare_vectors: int = training(
        50_000,
        "The run stores the vectors of the training words, and this many from the top of the "
        "file, for later use without it.",
        fixed=True,
        minimum=0,
    )
    word_size: int = architecture(
        100, "Width of a word vector, unless a file decides it.", minimum=1
    )
    min_word_count: int = training(
        10,
        "A word with no fixed vector gets a trained one if it is this frequent.",
        fixed=True,
        minimum=1,
    )
    min_char_count: int = training(50, "Rarer characters share one vector.", fixed=True, minimum=1)
    count_per_question: bool = training(
        False,
        "For those two counts, count a passage once for each of its questions, not once.",
        fixed=True,
    )
    word_init_stddev: float = training(
        0.1, "Standard deviation of the trained word vectors' initial values.", minimum=0
    )
    initializer: str = training(
        "glorot",
        "How the other weights start. fan_in follows the authors' code: uniform, with a variance "
        "of 1 over the number of inputs.",
        choices=("glorot", "fan_in"),
    )
    word_length: int = architecture(16, "Characters of a word that the network sees.", minimum=1)
    char_size: int = architecture(8, "Width of a character vector.", minimum=1)
    char_filters: int = architecture(100, "Filters of the character convolution.", minimum=1)
    char_filter_width: int = architecture(
        5, "The width of those filters, in characters.", minimum=1
    )
    highway_layers: int = architecture(2, "Highway layers over the joined vectors.", minimum=0)
    hidden_size: int = architecture(100, "LSTM units per direction.", minimum=1)
    modeling_layers: int = architecture(2, "BiLSTMs between attention and the pointers.", minimum=1)
    end_sees_start: bool = architecture(
        True,
        "The end pointer's LSTM also reads the attention and the likely start, as in the authors' "
        "code. Off, it reads the modelling layer alone, as in their paper, and is faster.",
    )
    match_features: bool = architecture(
        False,
        "Tell the network which words the passage and the question share. Not in the paper; it "
        "helps greatly on small data.",
    )
    dropout: float = training(
        0.2, "Fraction of the values that dropout zeroes.", minimum=0, maximum=0.95
    )
    dropout_on: str = training(
        "outputs",
        "outputs drops each LSTM's output once, for all its readers, which is faster. inputs "
        "follows the authors' code: each LSTM and pointer drops its own input, but for the "
        "passage's first LSTM, and the attention reads everything.",
        choices=("outputs", "inputs"),
    )
    max_question_tokens: int = training(
        0, "Training skips longer questions; prediction never does. 0 is no limit.", minimum=0
    )
    input_size: int = training(
        400, "Training cuts longer passages to this many tokens around the answer.", minimum=1
    )
    distractors: float = training(
        0.0,
        "Fraction of training questions that are shown a nearby passage instead of their own, to "
        "learn that it holds no answer. Not in the paper; it helps with long passages.",
        fixed=True,
        minimum=0,
        maximum=0.9,
    )
    window_size: int = operation(
        400, "Prediction reads a passage in windows of this many tokens.", departs=True, minimum=2
    )
    max_answer_tokens: int = operation(30, "The longest answer to give.", departs=True, minimum=1)
    question: str = launch_only("", "predict: one question to answer, in place of --input.")
    passage: str = launch_only("", "predict: the text that answers --question.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.char_filter_width > self.word_length:
            raise InputError(
                f"--char_filter_width={self.char_filter_width} is wider than "
                f"--word_length={self.word_length}."
            )
        if self.word_vectors not in ("", AUTO):
            # The run stores this flag, and later commands start in other directories.
            object.__setattr__(self, "word_vectors", str(Path(self.word_vectors).absolute()))
