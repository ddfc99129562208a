package dgram

// Control calls fn with the descriptor of the endpoint's kernel UDP socket, to
// get or set socket options. The endpoint then reads them again, and the rings follow
// the mark, TOS and TTL. Under an option that they cannot honour they leave the traffic
// to the kernel, except with FirewallBypass on a socket that was not adopted: there the
// option affects only the datagrams that the kernel carries.
//
// The descriptor is valid until fn returns, and Close waits for that. fn must not
// read, write, connect or close the socket, nor call the endpoint's methods.
func (e *Endpoint) Control(fn func(fd uintptr)) error {
	if fn == nil {
		return e.fail("raw-control", invalid("Control got a nil function: pass one that takes the descriptor"))
	}
	return e.fail("raw-control", e.base.Control(fn))
}
