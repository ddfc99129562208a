// Package setup holds only benchmarks: what it costs to open, keep and close
// endpoints, and to follow a change of the host, and what the default endpoint costs
// beside a socket. They use the public API alone.
package setup
