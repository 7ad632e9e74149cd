"""Tokens."""

from marshmallow import Schema, fields, validate

from evalbook.api.schemas.replies.common import OmitsAbsent, Timestamp


class TokenSchema(OmitsAbsent):
    id = fields.String(required=True)
    name = fields.String(required=True)
    role = fields.String(required=True)
    project = fields.String(required=True, allow_none=True)
    status = fields.String(required=True, validate=validate.OneOf(["active", "expired", "revoked"]))
    created_at = Timestamp(required=True)
    expires_at = Timestamp(required=True, allow_none=True)
    token = fields.String(attribute="secret")


class TokensSchema(Schema):
    tokens = fields.List(fields.Nested(TokenSchema), required=True)
