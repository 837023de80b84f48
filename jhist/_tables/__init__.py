"""Arrays and dataframes in, labelled frames out, and checks on arguments."""
