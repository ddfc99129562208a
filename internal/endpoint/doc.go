// Package endpoint holds the rules of an endpoint, on every system: seqs, completions,
// deadlines and ending. What carries the datagrams is below it, in lanes: a Socket,
// which every endpoint has, and the rings that its Owner adds and takes away.
//
// # A datagram's way out
//
//	sender.send      checks the endpoint's state, and waits for room if it may
//	Router.Lookup    gives the route, the next hop and the header
//	batch.Queue.Put  chooses the lane, and holds the datagram until a flush
//	sender.report    passes a failure, or a success that was asked for, to cq.Queue
//
// A Write on an endpoint that has never needed a route skips the second step.
//
// # A datagram's way in
//
//	receiver.receive looks at each Source in turn, spins if that pays, and then sleeps
//	Feed.Read        takes a batch from a ring or from the socket
//	Source           lends the batch; Return gives it back to the Feed
//
// # The order of locks
//
// A goroutine takes the lock of a layer above, then the Owner's or the sleeper's, then
// the batch.Queue's, and then those of the lanes and of the host. Nobody holds the
// queue's while the kernel closes an AF_XDP socket or attaches a program.
package endpoint
