# Paste this at https://api.slack.com/apps under Create New App, From a manifest.
display_information:
  name: Taskbell
  description: Tracks background work and tells you when it ends.
features:
  app_home:
    messages_tab_enabled: true
    messages_tab_read_only_enabled: false
  bot_user:
    display_name: taskbell
    always_online: true
  slash_commands:
    - command: /tasks
      description: Show and manage background tasks
      usage_hint: "[status | show ID | cancel ID | help]"
      should_escape: false
oauth_config:
  scopes:
    bot:
      - app_mentions:read # Commands in threads, where slash commands do not work.
      - channels:history # The history scopes show whether an unanswered send arrived.
      - chat:write
      - commands
      - files:write
      - groups:history
      - im:history # Also commands typed in the bot's DM.
      - im:write
      - mpim:history
settings:
  event_subscriptions:
    bot_events:
      - app_mention
      - message.channels # With message.groups and message.mpim: replies to a question.
      - message.groups
      - message.im
      - message.mpim
  interactivity:
    is_enabled: true
  socket_mode_enabled: true
  token_rotation_enabled: false
