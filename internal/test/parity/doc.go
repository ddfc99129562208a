// Package parity holds the tests that PathAuto is a socket. Each host set-up is
// run once on a net.UDPConn and once on an endpoint, in hosts that are alike. What
// the application gets and what appears on the wire must be the same.
package parity
