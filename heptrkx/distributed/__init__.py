"""One small interface over a single process, Horovod and tf.distribute."""
