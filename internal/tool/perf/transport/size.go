package transport

import "fmt"

// Size is the range of a flow's message sizes, in bytes.
type Size struct{ Min, Max int }

// Mixed reports whether the messages differ in size.
func (s Size) Mixed() bool { return s.Min != s.Max }

// Mean is the size of the average message.
func (s Size) Mean() float64 { return float64(s.Min+s.Max) / 2 }

// Of is the size of the message with this number: evenly spread, in no pattern,
// and the largest for number 0. Both ends compute it, so it is part of the protocol.
func (s Size) Of(seq uint64) int {
	if !s.Mixed() {
		return s.Max
	}
	const golden = 0x9e3779b97f4a7c15 // 2⁶⁴ ÷ φ
	h := seq * golden
	h = (h ^ h>>32) * golden
	return s.Max - int((h>>32)*uint64(s.Max-s.Min+1)>>32)
}

func (s Size) String() string {
	if s.Mixed() {
		return fmt.Sprintf("%d-%d", s.Min, s.Max)
	}
	return fmt.Sprint(s.Max)
}
