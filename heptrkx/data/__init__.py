"""Files to stores: readers, the HDF5 store, the simulator and graph building. No TensorFlow."""
