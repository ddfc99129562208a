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
//
// # Other systems
//
// Off Linux an endpoint runs on a plain net.UDPConn. So it does in a Linux process without
// netlink or /proc, if it needs the host's tables at opening, as with Interface, Pin or
// ReusePort. Beyond what docs/portability.md lists, it then differs in these ways:
//
//   - Each datagram takes a system call, and a goroutine reads up to 64 ahead.
//   - Flush and DontWait wait about 2 ms where the socket has no room.
//   - MaxPayload follows the MTU of Config.Interface or of the bound address's interface,
//     or else 1500. On Linux a connected endpoint has the path's.
//   - Stats.Dropped leaves out what the socket had no room for.
//   - A connected endpoint's send ignores Message.Local.
//   - Zones are interface indexes in the addresses that it returns.
//   - An endpoint that is bound to a group holds the port on every address.
//   - Adopt works under any Path, and Discover lists kernel domains only.
//   - Off Linux, reads give no control messages.
package dgram
