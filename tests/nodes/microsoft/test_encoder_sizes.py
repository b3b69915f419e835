import numpy as np

from tests.nodes.microsoft.vendor import DOMAIN
from tests.support import assert_one_native_call, check_sizes, model, node, normal


def test_an_encoder_of_fused_operators_plans_once_for_many_sizes():
    embedding = "ids - words places - gamma beta mask"
    nodes = [
        node("EmbedLayerNormalization", embedding, "x ends", domain=DOMAIN),
        node("Attention", "x packed - ends", "own", num_heads=2, domain=DOMAIN),
        node("MultiHeadAttention", "own x x - mask", "crossed", num_heads=2, domain=DOMAIN),
        node("BiasGelu", "crossed beta", "curved", domain=DOMAIN),
        node("SkipLayerNormalization", "curved x gamma beta", domain=DOMAIN),
    ]
    constants = {"words": normal(9, 8), "places": normal(32, 8), "packed": normal(8, 24) / 3}
    constants |= {"gamma": normal(8), "beta": normal(8, seed=1)}
    inputs = dict.fromkeys(("ids", "mask"), (np.int32, ["batch", "length"]))

    def feeds(batch, length):
        ids = np.arange(batch * length, dtype=np.int32).reshape(batch, length) % 9
        mask = np.arange(length) < length - np.arange(batch)[:, None]
        return {"ids": ids, "mask": mask.astype(np.int32)}

    warm_up, later = [feeds(4, 30), feeds(4, 29)], [feeds(3, 20), feeds(2, 17)]
    session = check_sizes(model(nodes, inputs, "y", constants, domains={DOMAIN: 1}), warm_up, later)
    assert_one_native_call(session, later[0])
