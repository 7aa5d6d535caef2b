"""What a vLLM server imports to report the checksum of its weights."""

from typing import Any

from .samplers.checksum import held_checksum, repack_experts


class WorkerExtension:
    """For `vllm serve --worker-extension-cls murphy.rollout.checksum.WorkerExtension`."""

    def murphy_checksum(self: Any) -> dict[str, int]:
        """The checksum of the weights that this vLLM worker holds."""
        return {"checksum": held_checksum(self.get_model(), self.model_config.dtype)}

    def murphy_repack_experts(self: Any) -> None:
        """Call it once after `reload_weights`."""
        repack_experts(self.get_model())

    def murphy_require_checksum(self: Any, checksum: str) -> None:
        """Raise unless it is that. A data-parallel server passes on every engine's error."""
        if self.murphy_checksum()["checksum"] != int(checksum):
            raise ValueError("the checksums differ")
