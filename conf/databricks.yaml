# Databricks, with --out on a /Volumes path. It has not been run there. DDP needs no SparkContext.
keep_work: false
training: {backend: ddp, start_seconds: 600}
mlflow: {experiment: /Shared/tnt, register: main.default.tnt}
