package fastpath

import "testing"

// Linux is the real drivers, for a simulated one to build on.
type Linux = linux

// Simulate puts d in the place of every NIC's driver.
func Simulate(t *testing.T, d driver) {
	drivers = d
	t.Cleanup(func() { drivers = linux{} })
}

// Misname makes the kernel call itself by another version.
func Misname(t *testing.T, major, minor int) {
	truth := running
	running = func() version { return version{major, minor} }
	t.Cleanup(func() { running = truth })
}
