# The 45M rows of the public Criteo set on a CPU cluster. It has not been run on them.
features: {min_count: 2}
forest: {memory_mb: 512}
teacher: {embedding: 16, hidden: [400, 400, 400], batch_size: 8192, epochs: 2, learning_rate: 0.001}
student: {trees: 1000, depth: 5, batch_size: 8192, epochs: 1, sample_rows: 1000000, undistilled: false}
training: {backend: horovod, workers: 8, start_seconds: 300, checkpoint_seconds: 300}
