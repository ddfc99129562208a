//go:build linux

package admission

import (
	"sync/atomic"
	"time"

	"github.com/xdpfab/xdpfab/internal/ruleset"
)

// admission is a flow of which a direction may take the rings.
type admission struct {
	uses atomic.Uint32 // since it was renewed, up to repaying; a burst may count as one
	// onlyAnswers limits the sends on the ring to the tick in which the flow was last heard,
	// and the next. What was heard would have made a deleted entry again.
	onlyAnswers atomic.Bool
	heard       atomic.Uint32
	onSocket    bool // that has kept its last send off the ring; guarded by Config.Sending

	// The rest is the keeper's.
	flow     Flow
	judged   *ruleset.Flow // what verdicts are about, or nil
	verdicts [2]ruleset.Verdict
	// begins says that a datagram in that direction would do without the entry, and make a new one.
	begins  [2]bool
	open    [2]bool
	watched bool
	left    time.Duration // of its entry
	renewed time.Time
	due     time.Time // its next turn
}

func (a *admission) use() {
	if a.uses.Load() < repaying {
		a.uses.Add(1)
	}
}

func (a *admission) hear(tick uint32) {
	if a.onlyAnswers.Load() && a.heard.Load() != tick {
		a.heard.Store(tick)
	}
}

// judge walks the rules for the flow, unless it is as it was.
func (a *admission) judge(cfg *Config) {
	now, left, err := cfg.Describe(a.flow)
	a.left = left
	if err != nil {
		a.refuse(err.Error())
		return
	}
	if a.judged != nil && now == *a.judged {
		return
	}
	a.judged = new(now)
	particular := false
	for d := range a.verdicts {
		now.Inbound = direction(d) == inward
		a.verdicts[d] = cfg.Walk(now)
		particular = particular || a.verdicts[d].Particular
	}
	for d := range a.begins {
		a.begins[d] = !now.Entry.Exists || !particular && cfg.Walk(now.First(direction(d) == inward)).Obstacle == ""
	}
}

func (a *admission) refuse(why string) {
	a.judged = nil
	a.verdicts = [2]ruleset.Verdict{{Obstacle: why}, {Obstacle: why}}
}

func (a *admission) proven() [2]bool {
	return [2]bool{a.verdicts[inward].Obstacle == "", a.verdicts[outward].Obstacle == ""}
}

// restsOnEntry reports that the rules would treat the flow otherwise if its entry were deleted or changed.
func (a *admission) restsOnEntry() bool {
	return a.proven() != [2]bool{} && a.begins != [2]bool{true, true}
}
