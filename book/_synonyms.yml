# Other names under which readers search. Each key is a page, or the first term of a glossary entry.
# Case, spaces, hyphens, plurals and -ise or -ize make no difference.
book/install:
  [pip, pip install, conda, wheel, download, setup, Colab, Google Colab, Windows, macOS, Linux,
   minigrad lab, minigrad doctor, minigrad demo]
book/gpu: [GPU, cuda, NVIDIA]
book/grading: [minigrad grade, autograder, marking, nbgrader, Canvas, Moodle, Blackboard]
book/instructors: [teaching, teacher, syllabus, lesson plan]
book/slides: [slideshow, presentation, lecture]
book/exercises: [homework, solutions]
book/pytorch: [PyTorch, torch]
book/planning: [sublinear, automatic checkpointing]
book/your_model:
  [CUDA out of memory, out of memory, OOM, OutOfMemoryError, torch.OutOfMemoryError,
   torch.cuda.OutOfMemoryError, not enough memory, reduce memory, reduce VRAM, save memory,
   less memory, does not fit, minigrad tape, mgt.save_memory, save_memory,
   minigrad advise, Hugging Face, will it fit, minigrad.pytorch, mgt, mgt.advise, mgt.MemoryTape,
   mgt.shapes_only, mgt.sublinear]
book/resuming: [save model, load model, resume, safetensors]
book/speed: [benchmark, performance]
notebooks/02_clearing_gradients: [zero grad, zero gradients, clear gradients, reset gradients]
notebooks/03_where_memory_goes: [memory leak, memory profiler, memory usage, GPU memory, VRAM]

activation checkpointing: [grad checkpointing, checkpointing, trade compute for memory]
autograd: [autodiff]
backpropagation: [backprop]
BatchNorm: [batch normalisation]
bfloat16: [bf16]
binomial checkpointing: [Revolve, treeverse]
data parallelism: [DDP, DistributedDataParallel, distributed training, multi-GPU]
effective batch size: [batch size]
finite differences: [gradient check, numerical gradient]
FlashAttention: [memory-efficient attention, tiled attention, SDPA]
float16: [fp16]
FSDP: [fully sharded data parallel]
gradient accumulation: [grad accumulation, grad accum, accumulation steps]
LayerNorm: [layer normalisation]
logits: [chunked loss, fused cross-entropy]
LoRA: [low-rank adaptation, QLoRA, PEFT, adapter]
loss scaling: [gradient scaling]
mixed precision: [AMP, automatic mixed precision]
offloading: [CPU offload, activation offloading]
pipeline: [model parallelism, GPipe, 1F1B]
quantization: [8-bit Adam, 8-bit optimizer, int8]
recomputation: [rematerialisation, remat, activation recomputation]
recurrent network: [RNN]
running softmax: [online softmax]
skip connection: [residual connection]
store: [saved tensors]
sublinear memory: [sqrt n, √n, square root]
truncation: [BPTT, truncated backpropagation]
ZeRO: [DeepSpeed, optimizer sharding]
