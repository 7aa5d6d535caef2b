train_tasks: kodcode:train
eval_tasks: kodcode:validation
