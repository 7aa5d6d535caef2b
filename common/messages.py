"""A conversation, in the form that chat templates and OpenAI's API share."""

from typing import Any

# `role` and `content`. The assistant's may have `tool_calls`, and a tool's has its `name`.
Message = dict[str, Any]
Messages = list[Message]

# A key of the first message. If it is set, the model continues that text, with no chat template.
BARE = "bare"
