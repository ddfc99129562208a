package carrier

var _ RunSender = (*Conn)(nil)

func (s *sender) SendRun(ps [][]byte, to Dest) (n int, last uint64) {
	s.q.Lock()
	defer s.q.Unlock()
	n = s.sendRun(ps, &to, 0, minRun)
	return n, s.q.Stats().Accepted
}
