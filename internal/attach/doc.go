// Package attach is an endpoint on Linux. It is born a socket, and its supervisor gives
// it rings on the interfaces that it has named or has earned.
//
// Each such interface has a slot. The supervisor gathers a slot's facts, decide turns
// them into a state, and the supervisor makes that true. Info asks decide too.
//
// The supervisor's goroutine runs only for an endpoint that has named an interface or
// is busy. It does all that may wait for the kernel, and never under the supervisor's lock.
package attach
