package dgram

// Control calls fn with the descriptor of the endpoint's kernel UDP socket, to
// get or set socket options. An option affects only the datagrams that the kernel
// carries, never those on the fast path.
//
// The descriptor is valid until fn returns, and Close waits for that. fn must not
// read, write, connect or close the socket, nor call the endpoint's methods.
func (e *Endpoint) Control(fn func(fd uintptr)) error {
	if fn == nil {
		return e.fail("raw-control", invalid("Control got a nil function: pass one that takes the descriptor"))
	}
	return e.fail("raw-control", e.base.Control(fn))
}
