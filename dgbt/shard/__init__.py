"""The workers' side of training: binned rows, and the requests that the coordinator sends to them."""
