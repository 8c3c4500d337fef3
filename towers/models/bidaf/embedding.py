"""From the ids of tokens to their vectors: words, characters and highway layers."""

from towers.compat import slim, tf
from towers.models.bidaf.config import BidafConfig
from towers.models.bidaf.vocabulary import UNKNOWN_WORD, Vocabulary
from towers.nets.layers import dropout
from towers.ops.accelerators import on_host
from towers.task import Mode, Tensor

FIXED_VECTORS = "bidaf/embedding/fixed_words"
"""The variable that a new run fills from `--word_vectors`."""


def embed(
    words: Tensor,
    chars: Tensor,
    new_vectors: Tensor,
    vocabulary: Vocabulary,
    config: BidafConfig,
    mode: Mode,
) -> Tensor:
    """Map `words` [B, T] and `chars` [B, T, C] to [B, T, D] in `mode.dtype`, token by token.

    Word id `len(vocabulary) + k` stands for `new_vectors[b, k]`, and k = 0 is a row of zeros.
    """
    with tf.variable_scope("embedding"):
        word_vectors = tf.cast(_words(words, new_vectors, vocabulary, config), mode.dtype)
        char_vectors = _char_vectors(chars, vocabulary, config, mode)
        # One row per token: on three axes, slim would call `tensordot`.
        joined = tf.concat([tf.reshape(word_vectors, [-1, vocabulary.word_size]), char_vectors], 1)
        for layer in range(config.highway_layers):
            joined = _highway(joined, f"highway_{layer}")
        return tf.reshape(joined, [tf.shape(words)[0], tf.shape(words)[1], joined.shape[1]])


def _words(
    words: Tensor, new_vectors: Tensor, vocabulary: Vocabulary, config: BidafConfig
) -> Tensor:
    # Each table is gathered from by itself, and in float32: joining or casting the tables first
    # would make their gradients dense.
    first_fixed, first_new = vocabulary.first_fixed, len(vocabulary)
    is_trained = words < first_fixed
    table = tf.get_variable(
        "trained_words",
        [first_fixed, vocabulary.word_size],
        initializer=tf.random_normal_initializer(stddev=config.word_init_stddev),
    )
    with on_host(words):
        rows = tf.where_v2(is_trained, words, UNKNOWN_WORD)
    trained = tf.gather(table, rows)
    if not vocabulary.fixed_words:
        return trained
    table = tf.get_variable(
        "fixed_words",
        [first_new - first_fixed, vocabulary.word_size],
        initializer=tf.zeros_initializer(),
        trainable=False,
    )
    stored = tf.gather(table, tf.clip_by_value(words, first_fixed, first_new - 1) - first_fixed)
    new = tf.gather(new_vectors, tf.maximum(words - first_new, 0), batch_dims=1)
    fixed = tf.where_v2((words < first_new)[:, :, None], stored, new)
    return tf.where_v2(is_trained[:, :, None], trained, fixed)


def _char_vectors(chars: Tensor, vocabulary: Vocabulary, config: BidafConfig, mode: Mode) -> Tensor:
    start = tf.random_normal_initializer(stddev=0.5) if config.initializer == "glorot" else None
    table = tf.get_variable("chars", [vocabulary.char_count, config.char_size], initializer=start)
    # Each word is its own batch element, so that oneDNN never gets a batch of 1.
    letters = tf.gather(table, tf.reshape(chars, [-1, 1, config.word_length]))
    letters = dropout(tf.cast(letters, mode.dtype), config.dropout, mode)
    responses = slim.conv2d(
        letters,
        config.char_filters,
        [1, config.char_filter_width],
        padding="VALID",
        activation_fn=None,
        scope="char_conv",
    )
    pooled = tf.nn.relu(tf.nn.max_pool2d(responses, responses.shape[1:3], 1, "VALID"))
    return tf.reshape(pooled, [-1, config.char_filters])


def _highway(inputs: Tensor, scope: str) -> Tensor:
    width = inputs.shape[1]
    with tf.variable_scope(scope):
        transformed = slim.fully_connected(inputs, width, tf.nn.relu, scope="transform")
        gate = slim.fully_connected(inputs, width, tf.sigmoid, scope="gate")
    return inputs + gate * (transformed - inputs)
