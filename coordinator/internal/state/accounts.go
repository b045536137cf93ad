package state

import (
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/assay/assay/coordinator/internal/replicapb"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// FirstAdmin is the account that a cluster is founded with. Without TLS, every caller is it.
const FirstAdmin = "admin"

const (
	// maxSecrets bounds one account's tokens, and the invitations. Dead ones make room.
	maxSecrets = 256
	// rekeyTime is how long the request that made a secret can be repeated.
	rekeyTime = time.Minute
)

// Account returns an account, or nil.
func (tx *Tx) Account(name string) *assayv1.Account {
	return decode[assayv1.Account](tx, tx.getRaw(accountsBucket, name))
}

// Accounts returns them all.
func (tx *Tx) Accounts() []*assayv1.Account { return all[assayv1.Account](tx, accountsBucket, "") }

// Secret returns a token or an invitation, or nil.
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

// lifetime is what tokens and invitations have in common.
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

// Lapsed says why a secret is of no use at this time, or is empty.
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

func (tx *Tx) applyFound(c *replicapb.Found) {
	if tx.ClusterID() == "" {
		tx.putRaw(metaBucket, clusterKey, []byte(c.GetClusterId()))
	}
	if tx.Account(FirstAdmin) == nil {
		tx.put(accountsBucket, FirstAdmin, &assayv1.Account{Name: FirstAdmin, Admin: true, CreateTime: timestamppb.New(tx.now)})
	}
	if c.GetNetwork() != "" && tx.Treasury() == nil && !tx.HasPlayMoney() {
		tx.put(metaBucket, treasuryKey, &replicapb.Treasury{Network: c.GetNetwork()})
	}
	// The mark outlasts the token's record, so that a revoked one never comes back.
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
	account := s.GetToken().GetAccount() // none for an invitation
	if account != "" && tx.Account(account) == nil {
		tx.reject(ErrNotFound, "account: there is none named %.64q; assay account list shows them", account)
	}
	if tx.Secret(lifetimeOf(s).GetId()) != nil {
		tx.reject(ErrConflict, "the new secret's id is taken; try again")
	}
	// The maker may have been revoked since the leader let its request in.
	if tx.Version() >= 2 && tx.Secret(s.GetToken().GetMakerId()).GetToken().GetRevoked() {
		tx.reject(ErrDenied, "the token has been revoked")
	}
	kin := slices.DeleteFunc(tx.Secrets(), func(other *replicapb.Secret) bool { return other.GetToken().GetAccount() != account })
	if len(kin) >= maxSecrets {
		if dead := slices.IndexFunc(kin, func(other *replicapb.Secret) bool { return Lapsed(other, tx.now) != "" }); dead >= 0 {
			tx.deleteSecret(kin[dead])
		} else {
			tx.reject(ErrLimit, "%d are in force, which is the limit; revoke one", maxSecrets)
		}
	}
	tx.putSecret(s)
	return lifetimeOf(s).GetId()
}

// deleteSecret makes room. The tokens that a deleted one made pass to its own maker, so that they can still be traced.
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

// TokensMadeBy returns the tokens that a token has made, those that these have made, and so on.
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

// useInvitation is what keeps two who show it at once from sharing its last use.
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
