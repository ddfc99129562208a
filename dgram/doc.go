// Package dgram is a UDP socket that runs on AF_XDP.
//
// [Dial] and [Listen] return an [Endpoint], which is a [net.Conn] and a
// [net.PacketConn]. On the wire it is ordinary UDP, so the peer can be anything.
//
// Beyond a socket, [Endpoint.Send] with [More] batches datagrams,
// [Endpoint.Recv] lends received ones without a copy, and
// [Endpoint.Completions] names each datagram that failed after it was accepted.
//
// Where AF_XDP is not to be had, an endpoint runs on a kernel socket under the
// same rules, and [Endpoint.Info] says why. By default it keeps to the host's
// firewall; see [Firewall]. tcpdump does not see the fast path.
package dgram
