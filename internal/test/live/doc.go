// Package live holds only tests: those of an endpoint on a host that is
// busy, changes and fails. They use the public API on real namespaces, and take
// kernel sockets and gopacket as their judges.
package live
