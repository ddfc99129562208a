// Package carrier moves an endpoint's datagrams: over AF_XDP rings where it has
// them, and over a kernel socket, the companion, everywhere else.
//
// A Conn has four parts. The binding is the companion and its addresses. The sender
// and the receiver move datagrams. The selector follows the host from a goroutine
// of its own, and gives those two the rings of each attachment, or takes them away.
//
// # A datagram's way out
//
//	sender.Send      takes the queue's lock, and waits for room if it may
//	sender.lookUp    asks connect.Table for the route, the next hop and the header
//	sender.accept    chooses the lane: the ring of the route's interface, or the socket
//	                 behind a firewall, the ring only for flows that admission.Gate has admitted
//	sender.put       gives a run of equal datagrams to the socket instead, as one GSO send
//	batch.Queue      holds the datagram until a flush, then kicks the ring or calls udp.Socket
//	sender.report    passes a failure, or a success that was asked for, to cq.Queue
//
// # A datagram's way in
//
//	bpf/steer.c      redirects it to an RX ring, or leaves it to the kernel and so to the socket
//	receiver.Receive looks at each source in turn, then spins, then sleeps
//	ringFeed.read    checks and parses frames; udp.Reader does that for the socket
//	                 with BusyPoll, driverPoll.read first runs the driver's poll loop
//	source           lends the batch; Return gives its frames back to the fill ring
//
// # The order of locks
//
// A goroutine takes them from the top down, and those of one line never together.
//
//	framed.Conn.mu
//	selector.mu, sleeper.mu, source.copying, socketAlert.mu
//	batch.Queue, sourceList.listMu, bpf.Program.flowsMu
//	fastpath.Lease.mu, fastpath.pool.mu, watchList.mu, admission.Gate.mu
//	fastpath.sharedPorts, fastpath.rivals, sourceList.mapped
//	udp.Socket.mu
//	bpf.Program.mu, fastpath.queue.fillMu and doneMu, the route querier of host.Host
//	host.Host.mu, cq.Queue.mu, framed.reports.mu, netfilter.Watcher.mu, udp.Socket.ttlMu
//	bpf.Program.generationMu, the registries of hosts and devices, notify.Signal, deadline.Deadline
//
// None of these is held while the kernel may wait for the RTNL lock, list a table or
// close an AF_XDP socket. The locks that are, come before all of them but
// framed.Conn.mu, and neither a send nor a receive takes one:
//
//	fastpath.Lease.sockets, fastpath.filter.mu, fastpath.bindOrder, groups.mu
//	bpf.Program.sourcesMu, pin.Folder.mu, the address cache of host.Host, the conntrack socket
package carrier
