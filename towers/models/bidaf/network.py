"""Bi-Directional Attention Flow (Seo et al., 2017), from token ids to start and end logits.

Shapes: B examples, T passage tokens, J question tokens, H twice the hidden size.
"""

from towers.compat import slim, tf
from towers.models.bidaf.config import BidafConfig
from towers.models.bidaf.embedding import embed
from towers.models.bidaf.initializers import initializer
from towers.models.bidaf.vocabulary import Vocabulary
from towers.nets.layers import dropout
from towers.nets.recurrent import bidirectional_lstm
from towers.task import Mode, Tensor, Tensors

IMPOSSIBLE = -1e30
"""The logit of padding. Two of them still add up to a finite float32."""


def pointer_logits(
    batch: Tensors, vocabulary: Vocabulary, config: BidafConfig, mode: Mode
) -> tuple[Tensor, Tensor]:
    """Return float32 logits [B, T] for the answer's first and last token.

    `batch` holds the fields of `inputs.fields`. No logit depends on padding or on another example.
    """
    lengths = batch["passage_length"]
    in_passage = tf.sequence_mask(lengths, tf.shape(batch["passage_words"])[1])
    in_question = tf.sequence_mask(batch["question_length"], tf.shape(batch["question_words"])[1])

    def drop(values: Tensor, on: str) -> Tensor:
        return dropout(values, config.dropout, mode) if on == config.dropout_on else values

    def lstm(inputs: Tensor, scope: str, lengths: Tensor = lengths) -> Tensor:
        return drop(bidirectional_lstm(inputs, lengths, config.hidden_size, scope), "outputs")

    def pointer(attended: Tensor, model: Tensor, scope: str) -> Tensor:
        width = attended.shape[2] + model.shape[2]
        attended, model = drop(attended, "inputs"), drop(model, "inputs")
        with tf.variable_scope(scope, initializer=initializer(config, width)):
            logits = _project(attended, "attended") + _project(model, "model")
        return tf.where_v2(in_passage, tf.cast(logits, tf.float32), IMPOSSIBLE)

    with (
        tf.variable_scope("bidaf", initializer=initializer(config)),
        slim.arg_scope([slim.conv2d, slim.fully_connected], weights_initializer=None),
    ):
        words, chars = (
            tf.concat([batch[f"passage_{name}"], batch[f"question_{name}"]], 1)
            for name in ("words", "chars")
        )
        tokens = embed(words, chars, batch["new_vectors"], vocabulary, config, mode)
        tokens = drop(tokens, "outputs")
        passage, question = tf.split(tokens, [tf.shape(in_passage)[1], -1], 1)
        passage, question = (
            tf.ensure_shape(part, [None, None, tokens.shape[2]]) for part in (passage, question)
        )
        question = drop(question, "inputs")
        matches = None
        if config.match_features:
            same = tf.equal(batch["passage_keys"][:, :, None], batch["question_keys"][:, None])
            real = in_passage[:, :, None, None] & in_question[:, None, :, None]
            matches = tf.cast(same & real, mode.dtype)
            passage, question = _with_matches(passage, question, matches)

        with tf.variable_scope("context", reuse=tf.AUTO_REUSE):
            passage = lstm(passage, "lstm")
            question = lstm(question, "lstm", batch["question_length"])
        similarity = _similarity(passage, question, matches, config)
        attended = attend(passage, question, similarity, in_passage, in_question)

        model = attended
        for layer in range(config.modeling_layers):
            model = lstm(drop(model, "inputs"), f"modeling_{layer}")
        start = pointer(attended, model, "start")
        if config.end_sees_start:
            start_summary = tf.matmul(tf.cast(tf.nn.softmax(start), mode.dtype)[:, None], model)
            model = tf.concat(
                [attended, model, start_summary + tf.zeros_like(model), model * start_summary], 2
            )
        return start, pointer(attended, lstm(drop(model, "inputs"), "end_lstm"), "end")


def attend(
    passage: Tensor, question: Tensor, similarity: Tensor, in_passage: Tensor, in_question: Tensor
) -> Tensor:
    """Attend both ways by float32 `similarity` [B, T, J], and return [B, T, 4H]."""
    similarity = tf.where_v2(in_question[:, None], similarity, IMPOSSIBLE)
    attended_question = tf.matmul(tf.cast(tf.nn.softmax(similarity), question.dtype), question)
    # Without `keepdims`, the gradient would compute a shape on the GPU and copy it back.
    best = tf.squeeze(tf.reduce_max(similarity, 2, keepdims=True), 2)
    relevance = tf.where_v2(in_passage, best, IMPOSSIBLE)
    attended_passage = tf.matmul(tf.cast(tf.nn.softmax(relevance), passage.dtype)[:, None], passage)
    return tf.concat(
        [passage, attended_question, passage * attended_question, passage * attended_passage], 2
    )


def _with_matches(passage: Tensor, question: Tensor, matches: Tensor) -> tuple[Tensor, Tensor]:
    """Append to each token whether the other side has it, by each key of `matches` [B, T, J, K].

    A passage token also learns how rare its match is: "the" says less than a name met once.
    """
    share = matches / tf.maximum(tf.reduce_sum(matches, 1, keepdims=True), 1)
    passage = tf.concat([passage, tf.reduce_max(matches, 2), tf.reduce_max(share, 2)], 2)
    question = tf.concat([question, tf.reduce_max(matches, 1), tf.reduce_max(share, 1)], 2)
    return passage, question


def _similarity(
    passage: Tensor, question: Tensor, matches: Tensor | None, config: BidafConfig
) -> Tensor:
    """The trilinear w . [p; q; p * q], in three terms so that no [B, T, J, 3H] tensor is made."""
    with tf.variable_scope("similarity", initializer=initializer(config, 3 * passage.shape[2])):
        product = tf.get_variable("product", [passage.shape[2]], passage.dtype)
        similarity = (
            tf.matmul(passage, question * product, transpose_b=True)
            + _project(passage, "passage")[:, :, None]
            + _project(question, "question")[:, None]
        )
        if matches is not None:
            bonus = tf.get_variable(
                "match", matches.shape[3:], matches.dtype, tf.ones_initializer()
            )
            rows = tf.reshape(matches, [-1, matches.shape[3]])
            similarity += tf.reshape(tf.matmul(rows, bonus[:, None]), tf.shape(similarity))
    return tf.cast(similarity, tf.float32)


def _project(inputs: Tensor, scope: str) -> Tensor:
    """Map [B, N, D] to [B, N]. A softmax follows, to which a bias would mean nothing."""
    rows = tf.reshape(inputs, [-1, inputs.shape[2]])
    projected = slim.fully_connected(rows, 1, None, biases_initializer=None, scope=scope)
    return tf.reshape(projected, tf.shape(inputs)[:2])
