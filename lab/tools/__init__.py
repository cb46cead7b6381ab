"""What `./dev` runs once it has set things up."""
