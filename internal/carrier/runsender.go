package carrier

// RunSender is a shortcut for a layer that has Options.Report and packets of its own.
type RunSender interface {
	// SendRun sends the equal-sized datagrams that begin ps as one GSO send, without a
	// copy, if that is their best way. It returns their number, which may be 0, and the
	// last one's seq. Those whose failure it has not reported by then have left.
	SendRun(ps [][]byte, to Dest) (n int, last uint64)
}
