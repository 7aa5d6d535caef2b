"""A vLLM worker extension with which a test makes a server's second engine ignore new weights."""

from murphy.rollout.checksum import WorkerExtension


class DeafEngine(WorkerExtension):
    def set_deaf(self, deaf):
        vars(self).pop("reload_weights", None)
        if deaf and self.parallel_config.data_parallel_index == 1:
            self.reload_weights = lambda **_: None
