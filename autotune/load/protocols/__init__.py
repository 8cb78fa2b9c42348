"""How each kind of server describes a model, takes a request and words a reply."""
