async def test_sections_keep_their_order_whichever_part_loads_first(gateway, model):
    gateway.write("memories/MEMORY.md", "Deploys are on Fridays")
    await gateway.start()
    await gateway.say("hello")

    gateway.write("skills/brewing/SKILL.md", "---\nname: brewing\ndescription: Makes tea.\n---\nBoil water.")
    await gateway.reload()
    await gateway.say("hello again")

    system = model.requests[-1].system
    assert system.index("brewing") < system.index("Fridays")
