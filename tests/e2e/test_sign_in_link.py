async def test_the_link_has_the_public_url_or_else_the_port_that_the_service_took(home):
    await home.serve()
    home.configure(http={"port": 1})
    assert (await home.cli("ui")).out.startswith(f"{home.url}/")
    home.configure(http={"public_url": "https://taskbell.example.com/"})
    assert (await home.cli("ui")).out.startswith("https://taskbell.example.com/ui")
    home.configure(http={"public_url": "taskbell.example.com"})
    (await home.cli("ui")).refused(2, "http.public_url", "URL")
