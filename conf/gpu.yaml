# Eight workers with one GPU each. Give Spark spark.task.resource.gpu.amount=1. It has not been run on GPUs.
teacher: {batch_size: 16384}
student: {batch_size: 8192}
training: {backend: horovod, workers: 8, start_seconds: 300, checkpoint_seconds: 300}
