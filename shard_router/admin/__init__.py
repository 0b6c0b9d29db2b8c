"""AdminService, by the kind of thing that each call works on."""
