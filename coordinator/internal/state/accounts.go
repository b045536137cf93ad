package state

import (
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/assay/assay/coordinator/internal/replicapb"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// FirstAdmin is the account that a cluster is founded with. Without TLS, every caller acts as this account.
const FirstAdmin = "admin"

const (
	// maxSecrets bounds the tokens of one account, and separately the invitations. At the limit, a secret that has
	// lapsed is deleted to make room.
	maxSecrets = 256
	// rekeyTime is for how long after a secret was made the request that made it can be repeated.
	rekeyTime = time.Minute
)

// Account returns the account with this name, or nil if there is none.
func (tx *Tx) Account(name string) *assayv1.Account {
	return decode[assayv1.Account](tx, tx.getRaw(accountsBucket, name))
}

// Accounts returns all accounts, in the order of their names.
func (tx *Tx) Accounts() []*assayv1.Account { return all[assayv1.Account](tx, accountsBucket, "") }

// Secret returns the token or invitation with this id, or nil if there is none.
func (tx *Tx) Secret(id string) *replicapb.Secret {
	return decode[replicapb.Secret](tx, tx.getRaw(secretsBucket, id))
}

// Secrets returns the tokens and invitations, the oldest first.
func (tx *Tx) Secrets() []*replicapb.Secret {
	secrets := all[replicapb.Secret](tx, secretsBucket, "")
	slices.SortStableFunc(secrets, func(a, b *replicapb.Secret) int {
		return lifetimeOf(a).GetCreateTime().AsTime().Compare(lifetimeOf(b).GetCreateTime().AsTime())
	})
	return secrets
}

// lifetime is the set of fields that tokens and invitations have in common.
type lifetime interface {
	GetId() string
	GetCreateTime() *timestamppb.Timestamp
	GetExpireTime() *timestamppb.Timestamp
	GetRevoked() bool
}

func lifetimeOf(s *replicapb.Secret) lifetime {
	if s.GetToken() != nil {
		return s.GetToken()
	}
	return s.GetInvitation()
}

// Lapsed returns why a secret can no longer be used at this time, or "" if it is still valid.
func Lapsed(s *replicapb.Secret, now time.Time) string {
	switch t := lifetimeOf(s); {
	case t.GetRevoked():
		return "has been revoked"
	case t.GetExpireTime() != nil && !now.Before(t.GetExpireTime().AsTime()):
		return "expired at " + t.GetExpireTime().AsTime().Format(time.RFC3339)
	case s.GetInvitation() != nil && s.GetInvitation().GetUsesLeft() == 0:
		return "has been used up"
	}
	return ""
}

// applyFound gives the cluster its id, its first admin and its treasury, where it lacks them. Every new leader sends
// this command.
func (tx *Tx) applyFound(c *replicapb.Found) {
	if tx.ClusterID() == "" {
		tx.putRaw(metaBucket, clusterKey, []byte(c.GetClusterId()))
	}
	if tx.Account(FirstAdmin) == nil {
		admin := &assayv1.Account{Name: FirstAdmin, Admin: true, CreateTime: timestamppb.New(tx.now)}
		tx.put(accountsBucket, FirstAdmin, admin)
	}
	if c.GetNetwork() != "" && tx.Treasury() == nil && !tx.HasPlayMoney() {
		tx.put(metaBucket, treasuryKey, &replicapb.Treasury{Network: c.GetNetwork()})
	}
	// The "founded/" mark outlasts the token's record, so that a revoked admin token is never added again.
	if token := c.GetAdminToken(); token != nil {
		if mark := "founded/" + lifetimeOf(token).GetId(); tx.getRaw(metaBucket, mark) == nil {
			tx.putRaw(metaBucket, mark, []byte{1})
			tx.putSecret(token)
		}
	}
}

func (tx *Tx) putSecret(s *replicapb.Secret) { tx.put(secretsBucket, lifetimeOf(s).GetId(), s) }

func (tx *Tx) applyAddAccount(c *replicapb.AddAccount) (tokenID string) {
	account := c.GetAccount()
	if c.GetInvitation() != "" {
		tx.useInvitation(c.GetInvitation())
	}
	if tx.Account(account.GetName()) != nil {
		tx.reject(ErrConflict, "name: %q is taken; choose another", account.GetName())
	}
	tx.put(accountsBucket, account.GetName(), account)
	return tx.applyAddSecret(c.GetToken())
}

func (tx *Tx) applyAddSecret(s *replicapb.Secret) (id string) {
	account := s.GetToken().GetAccount() // empty for an invitation
	if account != "" && tx.Account(account) == nil {
		tx.reject(ErrNotFound, "account: there is none named %.64q; assay account list shows them", account)
	}
	if tx.Secret(lifetimeOf(s).GetId()) != nil {
		tx.reject(ErrConflict, "the new secret's id is taken; try again")
	}
	// The token that asked for this secret may have been revoked since the leader admitted the request.
	if tx.Version() >= 2 && tx.Secret(s.GetToken().GetMakerId()).GetToken().GetRevoked() {
		tx.reject(ErrDenied, "the token has been revoked")
	}
	siblings := slices.DeleteFunc(tx.Secrets(), func(other *replicapb.Secret) bool {
		return other.GetToken().GetAccount() != account
	})
	if len(siblings) >= maxSecrets {
		lapsed := slices.IndexFunc(siblings, func(other *replicapb.Secret) bool { return Lapsed(other, tx.now) != "" })
		if lapsed >= 0 {
			tx.deleteSecret(siblings[lapsed])
		} else {
			tx.reject(ErrLimit, "%d are in force, which is the limit; revoke one", maxSecrets)
		}
	}
	tx.putSecret(s)
	return lifetimeOf(s).GetId()
}

// deleteSecret deletes a lapsed secret to make room for a new secret. The tokens that a deleted token made pass to its
// own maker, so that they can still be traced.
func (tx *Tx) deleteSecret(dead *replicapb.Secret) {
	id := lifetimeOf(dead).GetId()
	tx.delete(secretsBucket, id)
	for _, s := range tx.Secrets() {
		if tx.Version() >= 2 && s.GetToken().GetMakerId() == id {
			s.GetToken().MakerId = dead.GetToken().GetMakerId()
			tx.putSecret(s)
		}
	}
}

// TokensMadeBy returns the descendants of a token: the tokens that it made, the tokens that those made, and so on. With
// sessionsOnly, it follows only session tokens.
func (tx *Tx) TokensMadeBy(id string, sessionsOnly bool) (made []*replicapb.Secret) {
	byMaker := map[string][]*replicapb.Secret{}
	for _, s := range tx.Secrets() {
		if token := s.GetToken(); token.GetMakerId() != "" && (token.GetSession() || !sessionsOnly) {
			byMaker[token.GetMakerId()] = append(byMaker[token.GetMakerId()], s)
		}
	}
	made = byMaker[id]
	for i := 0; i < len(made); i++ {
		made = append(made, byMaker[made[i].GetToken().GetId()]...)
	}
	return made
}

func (tx *Tx) applyRekey(c *replicapb.Rekey) {
	s := tx.Secret(c.GetId())
	if s == nil || tx.now.Sub(lifetimeOf(s).GetCreateTime().AsTime()) > rekeyTime {
		tx.reject(ErrConflict, "request_id: this request has been answered, and its secret cannot be sent again")
		return
	}
	s.Hash = c.GetHash()
	tx.putSecret(s)
}

func (tx *Tx) applyRevoke(c *replicapb.Revoke) {
	switch s := tx.Secret(c.GetId()); {
	case s.GetToken() != nil:
		ended := []*replicapb.Secret{s}
		if tx.Version() >= 2 {
			ended = append(ended, tx.TokensMadeBy(c.GetId(), true)...)
		}
		for _, token := range ended {
			token.GetToken().Revoked = true
			tx.putSecret(token)
		}
	case s.GetInvitation() != nil:
		s.GetInvitation().Revoked = true
		tx.putSecret(s)
	}
}

// useInvitation spends one use of an invitation. Counting in the state machine keeps two callers who present the
// invitation at the same time from sharing its last use.
func (tx *Tx) useInvitation(id string) {
	s := tx.Secret(id)
	if s.GetInvitation() == nil {
		tx.reject(ErrDenied, "the invitation is not known")
	} else if why := Lapsed(s, tx.now); why != "" {
		tx.reject(ErrDenied, "the invitation %s; ask the operator for another", why)
	} else {
		s.GetInvitation().UsesLeft--
		tx.putSecret(s)
	}
}
