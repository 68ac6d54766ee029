from ledger.people import sign_ins


async def test_a_link_works_once_and_only_for_a_while(ledger):
    used, late = await ledger.write(sign_ins.new_link), await ledger.write(sign_ins.new_link)
    ledger.skip(sign_ins.LINK_LASTS - 1)
    assert await ledger.write(sign_ins.redeem, used)
    assert await ledger.write(sign_ins.redeem, used) is None
    ledger.skip(1)
    assert await ledger.write(sign_ins.redeem, late) is None


async def test_a_link_and_a_session_cannot_stand_in_for_each_other_and_neither_is_stored(ledger):
    code = await ledger.write(sign_ins.new_link)
    session = await ledger.write(sign_ins.redeem, await ledger.write(sign_ins.new_link))
    assert not await ledger.read(sign_ins.is_signed_in, code)
    assert await ledger.write(sign_ins.redeem, session) is None
    stored = await ledger.read(lambda tx: tx.column("SELECT digest FROM ui_sign_ins"))
    assert (len(stored), {code, session} & set(stored)) == (2, set())


async def test_a_session_expires_and_is_then_forgotten(ledger):
    session = await ledger.write(sign_ins.redeem, await ledger.write(sign_ins.new_link))
    ledger.skip(sign_ins.SESSION_LASTS - 1)
    assert await ledger.read(sign_ins.is_signed_in, session)
    ledger.skip(1)
    assert not await ledger.read(sign_ins.is_signed_in, session)
    assert await ledger.write(sign_ins.sign_out_all) == 0
