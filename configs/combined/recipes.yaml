# The recipes that only combine a method, a model and hardware. Each row writes to runs/NAME.
# `hardware` is the GPUs that it is sized for, as count x GiB. Eight of them need `murphy launch fsdp2`.
# A row with parts/lora trains an adapter, and the others train all weights.

focused-qwen3-1.7b:        {hardware: 1x80, extends: [focused, parts/qwen3-1.7b]}
grpo-qwen3-1.7b:           {hardware: 1x80, extends: [grpo, parts/qwen3-1.7b]}
murphy-qwen3-1.7b:         {hardware: 1x80, extends: [murphy, parts/qwen3-1.7b]}
grpo-qwen3-1.7b-1x24:      {hardware: 1x24, extends: [grpo-qwen3-1.7b, parts/lora], vllm_gpu_memory_utilization: 0.5}
murphy-qwen3-1.7b-1x24:    {hardware: 1x24, extends: [murphy-qwen3-1.7b, parts/lora], vllm_gpu_memory_utilization: 0.5}
grpo-qwen3-1.7b-1x80:      {hardware: 1x80, extends: grpo-qwen3-1.7b, pack_tokens: 8192, vllm_gpu_memory_utilization: 0.35}
murphy-qwen3-1.7b-1x80:    {hardware: 1x80, extends: murphy-qwen3-1.7b, pack_tokens: 8192, vllm_gpu_memory_utilization: 0.35}
grpo-qwen3-1.7b-8x80:      {hardware: 8x80, extends: grpo-qwen3-1.7b, pack_tokens: 8192, vllm_gpu_memory_utilization: 0.45}
murphy-qwen3-1.7b-8x80:    {hardware: 8x80, extends: murphy-qwen3-1.7b, pack_tokens: 8192, vllm_gpu_memory_utilization: 0.45}
grpo-qwen3-1.7b-kodcode:   {hardware: 1x80, extends: [grpo-qwen3-1.7b, parts/kodcode]}
murphy-qwen3-1.7b-kodcode: {hardware: 1x80, extends: [murphy-qwen3-1.7b, parts/kodcode]}

focused-qwen3-4b:          {hardware: 8x80, extends: [focused, parts/qwen3-4b]}
grpo-qwen3-4b:             {hardware: 8x80, extends: [grpo, parts/qwen3-4b]}
murphy-qwen3-4b:           {hardware: 8x80, extends: [murphy, parts/qwen3-4b]}
grpo-qwen3-4b-1x80:        {hardware: 1x80, extends: [grpo-qwen3-4b, parts/lora], pack_tokens: 8192, vllm_gpu_memory_utilization: 0.55}
murphy-qwen3-4b-1x80:      {hardware: 1x80, extends: [murphy-qwen3-4b, parts/lora], pack_tokens: 8192, vllm_gpu_memory_utilization: 0.55}
grpo-qwen3-4b-8x80:        {hardware: 8x80, extends: grpo-qwen3-4b, pack_tokens: 8192, vllm_gpu_memory_utilization: 0.45}
murphy-qwen3-4b-8x80:      {hardware: 8x80, extends: murphy-qwen3-4b, pack_tokens: 8192, vllm_gpu_memory_utilization: 0.45}
grpo-qwen3-4b-kodcode:     {hardware: 8x80, extends: [grpo-qwen3-4b, parts/kodcode]}
murphy-qwen3-4b-kodcode:   {hardware: 8x80, extends: [murphy-qwen3-4b, parts/kodcode]}

focused-olmo2-7b:          {hardware: 8x80, extends: [focused, parts/olmo2-7b]}
grpo-olmo2-7b:             {hardware: 8x80, extends: [grpo, parts/olmo2-7b]}
murphy-olmo2-7b:           {hardware: 8x80, extends: [murphy, parts/olmo2-7b]}
grpo-olmo2-7b-1x80:        {hardware: 1x80, extends: [grpo-olmo2-7b, parts/lora], pack_tokens: 8192, vllm_gpu_memory_utilization: 0.55}
murphy-olmo2-7b-1x80:      {hardware: 1x80, extends: [murphy-olmo2-7b, parts/lora], pack_tokens: 8192, vllm_gpu_memory_utilization: 0.55}
grpo-olmo2-7b-8x80:        {hardware: 8x80, extends: grpo-olmo2-7b, pack_tokens: 8192, vllm_gpu_memory_utilization: 0.45}
murphy-olmo2-7b-8x80:      {hardware: 8x80, extends: murphy-olmo2-7b, pack_tokens: 8192, vllm_gpu_memory_utilization: 0.45}
grpo-olmo2-7b-kodcode:     {hardware: 8x80, extends: [grpo-olmo2-7b, parts/kodcode]}
murphy-olmo2-7b-kodcode:   {hardware: 8x80, extends: [murphy-olmo2-7b, parts/kodcode]}
