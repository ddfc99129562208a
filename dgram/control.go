package dgram

// Control calls fn with the descriptor of the endpoint's kernel UDP socket, to
// get or set socket options. They hold from the next send: the rings follow the mark,
// TOS, TTL and device, and under an option that they cannot honour they leave the traffic
// to the kernel. Info then says which.
//
// The descriptor is valid until fn returns. Close, other calls of Control and receives
// from the socket wait for that. fn must not read, write, connect or close the socket,
// nor call the endpoint's methods.
func (e *Endpoint) Control(fn func(fd uintptr)) error {
	if fn == nil {
		return e.fail("raw-control", invalid("Control got a nil function: pass one that takes the descriptor"))
	}
	return e.fail("raw-control", e.base.Control(fn))
}
