# A LoRA adapter in place of full fine-tuning, at ten times its learning rate. Neither rank nor rate is tuned.
use_peft: true
learning_rate: 1.0e-5
