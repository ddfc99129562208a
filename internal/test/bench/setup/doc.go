// Package setup holds only benchmarks: what it costs to open and close endpoints,
// and to follow a change of the host. They use the public API alone.
package setup
