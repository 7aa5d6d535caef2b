"""The chat template of a model on a vLLM server, which `/tokenize` and `/detokenize` show."""

from collections.abc import Mapping
from typing import Any

from ..models.chat_template import ChatTemplate, TemplateRefusal
from ..models.tool_messages import with_json_arguments
from .samplers.base import SamplerError
from .samplers.endpoint import Endpoint, Refused


class ServedTokenizer:
    """A served model's tokenizer."""

    def __init__(self, endpoint: Endpoint, model: str) -> None:
        self._endpoint, self._model = endpoint, model

    def template(self, thinking: bool) -> ChatTemplate | None:
        """None if the server does not show it, as behind a proxy that passes only `/v1`."""
        try:
            self.decode(self._tokenize(prompt="?"))
        except (SamplerError, ValueError, KeyError, TypeError):
            return None
        return ChatTemplate(self._model, self._render, thinking)

    def decode(self, ids: list[int]) -> str:
        """The text of these tokens, special ones too."""
        return self._post("/detokenize", tokens=ids)["prompt"]

    def _render(self, messages: list[Any], opens_reply: bool, variables: Mapping[str, Any]) -> str:
        options = {"add_generation_prompt": opens_reply, "chat_template_kwargs": dict(variables)}
        messages = list(map(with_json_arguments, messages))
        try:
            return self.decode(self._tokenize(messages=messages, **options))
        except Refused as refusal:
            raise TemplateRefusal(f"{self._model}'s chat template fails: {refusal}") from None

    def _tokenize(self, **fields: Any) -> list[int]:
        return self._post("/tokenize", add_special_tokens=False, **fields)["tokens"]

    def _post(self, path: str, **fields: Any) -> dict[str, Any]:
        return self._endpoint.call("POST", path, {"model": self._model, **fields}).json()
