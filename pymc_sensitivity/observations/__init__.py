"""What leaving out some of the data does: `data_influence`."""
