async def test_a_refusal_saved_while_a_question_is_open_outranks_its_yes(gateway, no_sandbox):
    await gateway.start()
    assert "Approval needed" in await gateway.say("!touch a")
    gateway.configure(approvals={"deny": ["touch"]})
    await gateway.reload()
    assert "never allowed" in await gateway.say("/approve")
    assert list(gateway.workspace.iterdir()) == []
