import json

import pytest
from tiny_models import tiny_model
from transformers import GenerationConfig

from murphy.train.engine.policy import prepare


@pytest.mark.parametrize(
    ("published", "saved"),
    [
        ({"temperature": 0.7, "top_p": 0.9}, {"do_sample": True, "temperature": 0.7, "top_p": 0.9}),
        ({"do_sample": False, "top_k": 5}, {"do_sample": False}),
        ({"length_penalty": 2.0, "pad_token_id": -1, "max_length": 9}, {"max_length": 9}),
        ({"repetition_penalty": 1.1}, {"repetition_penalty": 1.1}),
    ],
)
def test_a_generation_config_that_loads_can_be_saved(tmp_path, published, saved):
    file = tmp_path / "generation_config.json"
    file.write_text(json.dumps({"eos_token_id": [0, 2], **published}))
    model = tiny_model()
    model.generation_config = GenerationConfig.from_pretrained(tmp_path)
    prepare(model, temperature=1.0).save_pretrained(tmp_path)
    written = json.loads(file.read_text())
    del written["transformers_version"]
    assert written == {"eos_token_id": [0, 2], **saved}
