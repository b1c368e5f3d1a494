"""Put an invisible space into a mention, so that it calls nobody."""

import re

_CHAT_SERVICES = """
    AppriseAPI Bale BlueSky Cliq DingTalk Discord Feishu Flock Fluxer GitHub GoogleChat GroupMe
    Guilded HumHub IRC Jira Kook Lark Mastodon Matrix Mattermost Max Misskey NextcloudTalk Notifiarr
    Notifico OneBot Reddit Revolt RingCentral RocketChat Ryver SessionOGS Slack Stackfield Synology
    Taskade Telegram Threema TodoistComms Twist Twitter VK Vikunja WeComBot WebexTeams Workflows
    XMPP Zoom Zulip
"""
CHAT_SERVICES = frozenset(_CHAT_SERVICES.split())
"""Apprise's names for the services that have mentions, or pass a message on to one that has."""

_BROADCAST = (
    r"@(?=everyone|here)|(?<!\w)@(?=(?:channel|all|room)\b)|<(?=@|!(?:channel|here|every|subteam))"
)
_BROADCASTS = re.compile(_BROADCAST, re.IGNORECASE)
# An `@` at the end may be followed by formatted text, which a service reads as the name.
_MENTIONS = re.compile(rf"{_BROADCAST}|(?<![\w/])@(?=[\w*]|\Z)", re.IGNORECASE)


def without_mentions(text: str) -> str:
    return _defused(_MENTIONS, text)


def without_broadcasts(text: str) -> str:
    """For places where `@name` calls nobody, so that it can stay as it is."""
    return _defused(_BROADCASTS, text)


def _defused(mentions: re.Pattern[str], text: str) -> str:
    return mentions.sub("\\g<0>\u200b", text) if "@" in text or "<!" in text else text
