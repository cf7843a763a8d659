"""The HDF5 store. Only this package knows the paths inside the file."""
