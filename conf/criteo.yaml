# The Criteo sample on one machine with two cores, trained by Horovod.
training:
  backend: horovod
  workers: 2
