"""The stored groups: their schema, selection and netCDF files. Never imports PyMC."""
